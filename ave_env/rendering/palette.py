"""Okabe and Ito's colours, which people with any common colour blindness can tell apart, and greys."""

Colour = tuple[int, int, int]

BLUE, ORANGE, GREEN, VERMILION = (0, 114, 178), (230, 159, 0), (0, 158, 115), (213, 94, 0)
PURPLE, SKY, YELLOW = (204, 121, 167), (86, 180, 233), (240, 228, 66)
SERIES = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, (0, 0, 0), (130, 130, 130))

BACKGROUND, PANEL, LINE = (22, 24, 29), (35, 38, 46), (70, 75, 88)
TEXT, DIM = (236, 238, 242), (158, 164, 177)
