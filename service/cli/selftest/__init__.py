"""`tensorgate doctor --test`: built-in models, from upload to answer, on each device."""
