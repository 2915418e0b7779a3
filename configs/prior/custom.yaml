# A class of your own: prior._target_=my_lab.MyPrior, and prior.KEY=VALUE for each argument.
_target_: ???
