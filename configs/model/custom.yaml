# A class of your own: model._target_=my_lab.MyModel, and model.KEY=VALUE for each argument.
_target_: ???
