# Attention within columns, within rows and between rows. It starts at chance.
name: transformer
kind: transformer
width: 32
layers: [column, column, row, icl, icl, icl]
