DROP TABLE turnfold.usage, turnfold.tenant_limits;
