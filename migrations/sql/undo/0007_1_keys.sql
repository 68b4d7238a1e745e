DROP TABLE turnfold.api_keys;
