# Trials train Bert-GAT. Its best settings are then trained beside R-BERT, and the two vote.
family: bert-vote
trials: 8
search:
  gat_layers: {low: 1, high: 3}
  heads: {choices: [2, 4, 8, 12]}
