title: Bert-Vote Table 6 (each relation)
family: bert-gat
preset: paper
show: [labels, confusion]
variants:
  Bert-GAT: {}
published: {Bert-GAT: 94.1}
published_on: CS13K, which is not public
