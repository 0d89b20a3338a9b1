"""Readers for PaddlePaddle's files: ProgramDesc, PIR JSON and parameters."""
