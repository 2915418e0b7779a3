# TabICL's architecture at the size of model=transformer. It needs scripts/ on PYTHONPATH.
_target_: tabicl_model.TabICLModel
name: tabicl
embed_dim: 32
col_num_blocks: 1
col_nhead: 2
col_num_inds: 8
row_num_blocks: 2
row_nhead: 2
row_num_cls: 1
icl_num_blocks: 3
icl_nhead: 2
zero_init: false  # as in the pretraining of TabICLv2
