"""The placement strategies. A pod's policy chooses one of them to score its nodes."""
