"""benchdnn's command lines and input files, as the records that oneDNN would log for them.

Text becomes words (`tokens`), and words become groups of problems (`reader`). Each problem is a `case`, which its
primitive's driver completes. The drivers are in `definitions/`, so only the syntax that they share is here.
"""
