"""sentiment.py MODEL OUTPUT, under torchrun or alone. The sentences are model-written."""

import os
import sys

import torch
from torch.utils.data import DataLoader, DistributedSampler
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import muster

SENTENCES = [
    "A warm and clever film that I would gladly see again.",
    "Two dull hours that I will never get back.",
    "The soup was wonderful.",
    "The hotel was dirty, and the staff were rude about it.",
    "Her new novel is a delight from the first page to the last.",
    "It broke on the second day.",
    "What a beautiful, generous performance!",
]

tokenizer = AutoTokenizer.from_pretrained(sys.argv[1])
model = AutoModelForSequenceClassification.from_pretrained(sys.argv[1]).eval()
ranks, rank = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
# One sentence at a time, since a matrix product's last bits depend on the batch's shape.
loader = DataLoader(SENTENCES, sampler=DistributedSampler(SENTENCES, ranks, rank))

with muster.open("test", save=sys.argv[2], on_conflict="error") as out, torch.no_grad():
    for texts in out.iterate(loader):
        inputs = tokenizer(texts, return_tensors="pt")
        logits = model(**inputs).logits
        out.push(text=texts, tokens=inputs["input_ids"], logits=logits, predicted=logits.argmax(1))
