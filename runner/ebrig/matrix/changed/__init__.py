"""`--changed`: leaving out the easyconfigs whose actions list no file that has changed."""
