"""Model families, their data types, evaluation and serialization, without Ray, MLflow or HTTP."""
