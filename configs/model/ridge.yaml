# Ridge layers solve each table exactly; attention corrects what they get wrong.
name: ridge
width: 64
layers: [column, ridge, ridge, ridge, attention, attention]
derive_columns: true
