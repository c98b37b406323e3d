"""What users do with a run or an environment, besides training. The core never imports these."""
