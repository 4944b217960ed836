"""Every interval that gpfuse shows is for 95%."""

Z95 = 1.959963984540054
