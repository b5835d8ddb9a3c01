"""Array operations, boxes, devices and atomic writes. This package imports no other one."""
