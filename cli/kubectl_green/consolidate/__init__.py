"""`kubectl green consolidate`: `trial` reads the flags, `plan` asks the engine, and `output` prints."""
