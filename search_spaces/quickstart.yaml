# A demonstration sweep. Its trials are too short to rank hyperparameters reliably.
family: hdim-jer
preset: quick
trials: 4
finalists: 1
seeds: 2
trial_settings: {epochs: 2, train_share: 0.12}
search:
  loss_lambda: {low: 0.5, high: 4, log: true}
  mean_field_rounds: {low: 1, high: 3}
