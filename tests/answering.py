"""Questions whose answer is a few pixels wide, a server that zooms in on them, and tiny vision-language models."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

COLOURS = {"red": (220, 0, 0), "green": (0, 220, 0), "blue": (0, 0, 220)}
SIZE = (900, 600)
SIDE = 24
QUESTION = "What colour is the square?"
KEY = "sk-test-0123456789"


def write_squares(folder, count=4, **columns):
    """Grey pictures, each with one small coloured square, somewhere else in each."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(count):
        colour = list(COLOURS)[number % 3]
        x, y = 40 + 210 * number, 500 - 140 * (number % 4)
        picture = Image.new("RGB", SIZE, (128, 128, 128))
        picture.paste(COLOURS[colour], (x, y, x + SIDE, y + SIDE))
        picture.save(folder / f"{number}.png")
        rows.append({"image": f"{number}.png", "question": QUESTION, "answer": colour, "bbox": [x, y, SIDE, SIDE]})
    (folder / "metadata.jsonl").write_text("\n".join(json.dumps(row | columns) for row in rows))
    return folder


def coloured(picture):
    return np.ptp(np.asarray(picture), axis=2) > 100


def colour_in(picture):
    """It can be read only where the square fills much of a picture."""
    is_square = coloured(picture)
    return list(COLOURS)[np.asarray(picture)[is_square].mean(0).argmax()] if is_square.mean() > 0.1 else None


def box_round_the_square(picture, in_pixels=False):
    rows, columns = coloured(picture).nonzero()
    box = np.array([columns.min() - 2, rows.min() - 2, columns.max() + 3, rows.max() + 3])
    return (box if in_pixels else 1000 * box // np.tile(np.shape(picture)[1::-1], 2)).tolist()


def pictures_in(request):
    parts = [part for each in request["messages"] if isinstance(each["content"], list) for part in each["content"]]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]


def calling(*arguments, native=True):
    """A message that calls the tool once with each of these."""
    if not native:
        calls = [json.dumps({"name": "image_zoom_in_tool", "arguments": each}) for each in arguments]
        return {"content": "".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)}
    texts = [each if isinstance(each, str) else json.dumps(each) for each in arguments]
    functions = [{"name": "image_zoom_in_tool", "arguments": text} for text in texts]
    calls = [{"id": f"id{n}", "type": "function", "function": function} for n, function in enumerate(functions)]
    return {"content": None, "tool_calls": calls}


def capable(request):
    """It zooms in on the square wherever it is offered the tool, and reads it if it can."""
    pictures = pictures_in(request)
    if colour := next(filter(None, map(colour_in, pictures)), None):
        return {"content": f"<think>Not <answer>grey</answer>.</think>It is <answer>{colour.title()}.</answer>"}
    text = json.dumps(request)
    if "image_zoom_in_tool" not in text or "Give your answer now" in text:
        return {"content": "I can't tell."}
    box = box_round_the_square(pictures[0], in_pixels="from 0 to 1000" not in text)
    return calling({"bbox_2d": box, "label": "square"}, native="tools" in request)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_probe = "max_completion_tokens" in request
        if not is_probe:
            self.server.requests.append(request)
        said = {"content": "OK"} if is_probe else self.server.script(request)
        tokens = 10 + sum(map(self.server.tokens_of, pictures_in(request)))
        choice = {"index": 0, "message": said, "finish_reason": "stop"}
        status, body = (
            said if isinstance(said, tuple) else (200, {"choices": [choice], "usage": {"prompt_tokens": tokens}})
        )
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(monkeypatch, cache):
    """On loopback. Its `script` gives a request's message, or a status and a body."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests = []
    server.script = capable
    server.tokens_of = lambda picture: picture.width * picture.height // 14**2
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AVE_CACHE", str(cache))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


TEMPLATE = (
    "{% for message in messages %}{{ message.role }}:{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else 'IMAGE' }}{% endfor %}\n{% endfor %}assistant:"
)


def tiny_vlm(kind):
    """A random model and its processor. `idefics3` squashes its views, and `qwen3_vl` keeps their shape."""
    import torch
    import transformers as hf
    from tokenizers import Tokenizer, models, pre_tokenizers

    letters = Tokenizer(models.BPE({each: n for n, each in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    letters.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    marks = ["<image>", "<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
    tokeniser = hf.PreTrainedTokenizerFast(
        tokenizer_object=letters, pad_token="<pad>", eos_token="<end>", extra_special_tokens=marks
    )
    number = tokeniser.convert_tokens_to_ids
    sizes = {"hidden_size": 32, "intermediate_size": 64, "initializer_range": 1.0}
    text = sizes | {"vocab_size": 272, "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    text |= {"pad_token_id": number("<pad>"), "eos_token_id": number("<end>"), "bos_token_id": None, "head_dim": 16}
    if kind == "idefics3":
        vision = sizes | {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 64, "patch_size": 8}
        config = hf.Idefics3Config(
            vision_config=vision, text_config=text, image_token_id=number("<image>"), pad_token_id=number("<pad>")
        )
        images = hf.Idefics3ImageProcessor(size={"longest_edge": 128}, max_image_size={"longest_edge": 64})
        template = TEMPLATE.replace("IMAGE", "<image>")
        processor = hf.Idefics3Processor(images, tokeniser, image_seq_len=16, chat_template=template)
    else:
        vision = sizes | {"depth": 2, "num_heads": 2, "patch_size": 8, "out_hidden_size": 32}
        vision |= {"deepstack_visual_indexes": [0], "num_position_embeddings": 64}
        text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [4, 2, 2]}
        ids = {"image_token_id": number(marks[1]), "video_token_id": number(marks[2])}
        ids |= {"vision_start_token_id": number(marks[3]), "vision_end_token_id": number(marks[4])}
        config = hf.Qwen3VLConfig(vision_config=vision, text_config=text, **ids)
        template = TEMPLATE.replace("IMAGE", "<|vision_start|><|image_pad|><|vision_end|>")
        images = hf.Qwen2VLImageProcessor(patch_size=8)
        processor = hf.Qwen3VLProcessor(images, tokeniser, hf.Qwen3VLVideoProcessor(), chat_template=template)
    torch.manual_seed(0)
    return hf.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval(), processor
