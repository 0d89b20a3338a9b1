"""From Python descriptions of loop nests to machine code for this CPU."""
