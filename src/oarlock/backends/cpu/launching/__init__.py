"""From lowerings to an executable: the list of launches, their argument blocks and their constants."""
