# CS13K is not public. The closest substitute is ladder.
title: Bert-Vote Table 5 (members and votes, threat text)
family: bert-vote
preset: paper
variants:
  Bert-Vote: {}
  R-BERT: {member: r-bert}
  Bert-GAT: {member: bert-gat}
  W-Vote: {rule: w-vote}
  A-Vote: {rule: a-vote}
published: {Bert-Vote: 94.6, R-BERT: 90.2, Bert-GAT: 94.1, W-Vote: 93.3, A-Vote: 93.9}
published_on: CS13K, which is not public
