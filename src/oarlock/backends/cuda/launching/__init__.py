"""From lowerings to an executable: the list of launches, their arguments and their constants."""
