"""One scene a file. Each has a `play(stage)`, and checks that what it tells of did happen."""
