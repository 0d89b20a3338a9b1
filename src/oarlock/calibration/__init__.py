"""Finding a recipe: the fastest mix of int8, bf16 and float32 layers whose measured error is within a tolerance."""
