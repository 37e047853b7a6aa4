# The bundled technique classifier: a low-rank adapter on MiniLM-L6, on `attack-techniques`.
family: techniques
preset: base
trials: 10
finalists: 1
settings:
  adapter_rank: 32
  epochs: 8
search:
  encoder_rate: {low: 4.0e-4, high: 2.0e-3, log: true}
  head_rate: {low: 2.0e-3, high: 5.0e-3, log: true}
  ngram_weight: {low: 0.25, high: 0.6}
  procedure_weight: {low: 0.25, high: 1.0}
  unannotated_weight: {low: 0.05, high: 0.3}
