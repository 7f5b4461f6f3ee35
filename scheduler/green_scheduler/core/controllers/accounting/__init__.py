"""Works out what each pod cost and saved. Start with `controller.py`."""
