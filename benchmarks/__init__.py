"""Speed, accuracy and calibration, beside the peers. Run each as `python -m benchmarks.NAME`."""
