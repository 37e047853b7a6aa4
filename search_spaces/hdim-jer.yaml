# λ, the weight of the entity and role losses, and M, the rounds of mean-field.
family: hdim-jer
search:
  loss_lambda: {low: 0.1, high: 10, log: true}
  mean_field_rounds: {low: 0, high: 4}
