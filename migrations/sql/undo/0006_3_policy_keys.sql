DROP INDEX turnfold.policies_by_key;
