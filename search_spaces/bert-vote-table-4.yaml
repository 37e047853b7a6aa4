# The paper uses semeval.
title: Bert-Vote Table 4 (members and votes)
family: bert-vote
preset: paper
variants:
  Bert-Vote: {}
  R-BERT: {member: r-bert}
  Bert-GAT: {member: bert-gat}
  W-Vote: {rule: w-vote}
  A-Vote: {rule: a-vote}
published: {Bert-Vote: 92.5, R-BERT: 89.3, Bert-GAT: 92.3, W-Vote: 91.6, A-Vote: 92.1}
published_on: SemEval test
