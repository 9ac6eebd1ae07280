# The token comes from $LABEL_STUDIO_API_KEY, and is never saved.
_target_: deepal.labelers.label_studio.LabelStudio
url: null            # the server; null works offline, through files to import and exports
project: null        # the number of a project to use; null makes one for the run
document_root: null  # the server's LOCAL_FILES_DOCUMENT_ROOT, to serve images in place of copies
export: null         # offline: an exported JSON, JSON_MIN or CSV file, or a folder of them
wait: false          # keep polling until each query is answered
