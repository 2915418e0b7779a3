sparse_dag:
  weight: 0.3
  mean_parents: [1, 3]
