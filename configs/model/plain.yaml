# Attention only, within columns and between rows. Nothing is solved exactly.
name: plain
width: 64
layers: [column, column, attention, column, attention, attention]
