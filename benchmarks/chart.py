"""The accuracy benchmark's chart: each method's error as a share of TI's."""

SERIES = [("TI's method", "#b9bec7"), ("ONNX Runtime's best", "#e0a458"), ("ours", "#2f6fb5")]
LEFT, WIDTH, BAR, GROUP, TOP = 170, 440, 13, 54, 62


def write_chart(errors, path):
    """`errors` maps each model to TI's, ONNX Runtime's two, and ours."""
    height = TOP + GROUP * len(errors)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{height}"'
        ' font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-size="14" font-weight="bold">Error against the float model in'
        " 8 bits (each model on its own scale; shorter is better)</text>",
    ]
    for index, (label, colour) in enumerate(SERIES):
        x = LEFT + (0, 120, 290)[index]
        parts.append(f'<rect x="{x}" y="35" width="11" height="11" fill="{colour}"/>')
        parts.append(f'<text x="{x + 16}" y="45">{label}</text>')
    for row, (model, (ti, per_tensor, per_channel, ours)) in enumerate(errors.items()):
        values, top = (ti, min(per_tensor, per_channel), ours), TOP + GROUP * row
        parts.append(f'<text x="{LEFT - 10}" y="{top + 25}" text-anchor="end">{model}</text>')
        for index, (value, (_, colour)) in enumerate(zip(values, SERIES, strict=True)):
            y, length = top + (BAR + 1) * index, WIDTH * value / max(values)
            parts.append(
                f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="{BAR}" fill="{colour}"/>'
            )
            parts.append(f'<text x="{LEFT + length + 5:.0f}" y="{y + 11}">{value:.2f}</text>')
    path.write_text("\n".join([*parts, "</svg>\n"]))
