"""One reader for each form of data on disk. Each returns None for a path that is not in its form."""

from ave_env.scenes.readers.coco import read_coco
from ave_env.scenes.readers.folders import read_folder
from ave_env.scenes.readers.mask_folders import read_mask_folders
from ave_env.scenes.readers.parquet import ParquetScenes, read_parquet
from ave_env.scenes.readers.questions import read_questions
from ave_env.scenes.readers.request import Request, split_in, split_named
from ave_env.scenes.readers.voc import read_voc
from ave_env.scenes.readers.webdataset import read_webdataset
from ave_env.scenes.readers.yolo import read_yolo
