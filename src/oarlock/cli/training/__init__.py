"""The parts of `oarlock train` and `oarlock finetune`."""
