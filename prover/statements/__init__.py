"""What an archive says, as typed facts and in words. Loads no model and checks nothing."""
