"""The public classes and functions. `oarlock` exports them."""
