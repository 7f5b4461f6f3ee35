"""Device claims on a real control plane. The tests write the slices, since no DRA driver runs."""
