title: ATGCN Table 4 (word features)
family: atgcn
preset: paper
seeds: 5
variants:
  words + speech + dependencies: {parts_of_speech: true, dependencies: true}
  words + speech: {parts_of_speech: true, dependencies: false}
  words: {parts_of_speech: false, dependencies: false}
published: {words + speech + dependencies: 64.7, words + speech: 64.4, words: 63.3}
published_on: NYT, whose training set is unavailable
