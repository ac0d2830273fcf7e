executable('roofline', 'roofline.c', dependencies: core)
