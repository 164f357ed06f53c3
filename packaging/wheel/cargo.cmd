@bash "%~dp0cargo" %*
