"""Kueue and MultiKueue: the real CRDs with a stand-in for the controller, or the real program."""
