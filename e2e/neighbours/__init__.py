"""Argo CD, Spark and Airflow themselves, beside the scheduler on a real control plane."""
