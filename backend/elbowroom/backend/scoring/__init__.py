"""Which node suits a pod: filters, scorers and the pipeline that runs them."""
