executable('tokenizer_driver', 'tokenizer_driver.c', dependencies: engine)
executable('template_driver', 'template_driver.c', dependencies: engine)
executable('schema_driver', 'schema_driver.c', dependencies: engine)
executable('nextn_driver', 'nextn_driver.c', dependencies: master)
