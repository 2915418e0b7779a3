# Episodes cut from a folder of real tables. With init=bundled, this is fine-tuning.
name: tables
source: tables
path: ???
