title: ATGCN Table 5 (the graph)
family: atgcn
preset: paper
seeds: 5
variants:
  attention: {}
  dependency tree: {graph: dependency}
  bipartite: {graph: bipartite}
published: {attention: 64.7, dependency tree: 61.9, bipartite: 59.1}
published_on: NYT, whose training set is unavailable
