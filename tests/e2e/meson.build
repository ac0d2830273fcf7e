executable('tokenizer_driver', 'tokenizer_driver.c', dependencies: engine)
