"""What every family uses: cutting work into tasks, and storing results."""
