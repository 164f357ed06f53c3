//! Fits a picture into an answer. The file comes from a sandbox, so it is untrusted.

use std::io::Cursor;

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage};
use protocol::units::Bytes;
use rmcp::model::ContentBlock;
use tokio::sync::Semaphore;

/// The largest file that is shown.
pub const MAX_FILE: Bytes = Bytes::mib(32);
/// Enough for a photograph of 50 megapixels.
pub const MAX_DECODED: Bytes = Bytes::mib(160);
/// Models refuse a longer side once a conversation holds many pictures.
const MAX_SIDE: u32 = 2000;
/// Models scale a picture down to about this anyway.
const SCALED_SIDE: u32 = 1568;
const MIN_SIDE: u32 = 64;
const JPEG_QUALITY: u8 = 80;

/// A picture that a model's API accepts.
#[derive(Debug)]
pub struct Picture {
    bytes: Vec<u8>,
    format: ImageFormat,
    /// Whether it is a reduced copy of the file.
    pub is_scaled: bool,
}

impl Picture {
    /// `file` in at most `room` bytes of base64. `None` if it is damaged or beyond the limits.
    pub async fn fit(file: Vec<u8>, room: usize) -> Option<Self> {
        // One at a time, so that parallel calls do not multiply the memory that decoding takes.
        static DECODING: Semaphore = Semaphore::const_new(1);
        let permit = DECODING.acquire().await.ok()?;
        let fitting = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            fit(file, room / 4 * 3)
        });
        fitting.await.ok().flatten()
    }
}

impl From<Picture> for ContentBlock {
    fn from(Picture { bytes, format, .. }: Picture) -> Self {
        Self::image(data_encoding::BASE64.encode(&bytes), format.to_mime_type())
    }
}

/// Whether the ending of `name` is that of a format which can be shown.
pub fn is_named_as_one(name: &str) -> bool {
    ImageFormat::from_path(name).is_ok_and(|format| format.reading_enabled())
}

/// The format of a file that starts with `bytes`, if it can be shown.
pub fn format_of(bytes: &[u8]) -> Option<ImageFormat> {
    image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled)
}

fn fit(file: Vec<u8>, most: usize) -> Option<Picture> {
    let format = format_of(&file)?;
    // A small file is decoded too, because a damaged picture makes a model's API refuse the
    // whole conversation.
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED.0);
    let mut reader = ImageReader::with_format(Cursor::new(&file), format);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().ok().filter(|it| it.total_bytes() <= MAX_DECODED.0)?;
    let orientation = decoder.orientation().ok();
    let mut image = DynamicImage::from_decoder(decoder).ok()?;
    if file.len() <= most && longer_side(&image) <= MAX_SIDE {
        return Some(Picture { bytes: file, format, is_scaled: false });
    }
    if longer_side(&image) > SCALED_SIDE {
        image = image.thumbnail(SCALED_SIDE, SCALED_SIDE);
    }
    if let Some(orientation) = orientation {
        image.apply_orientation(orientation);
    }
    // Charts and screenshots stay sharp as PNG, and usually fit.
    if format != ImageFormat::Jpeg {
        let mut bytes = Vec::new();
        image.write_with_encoder(PngEncoder::new(&mut bytes)).ok()?;
        if bytes.len() <= most {
            return Some(Picture { bytes, format: ImageFormat::Png, is_scaled: true });
        }
    }
    shrink_as_jpeg(on_white(image), most)
}

fn shrink_as_jpeg(mut image: DynamicImage, most: usize) -> Option<Picture> {
    loop {
        let mut bytes = Vec::new();
        image.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, JPEG_QUALITY)).ok()?;
        if bytes.len() <= most {
            return Some(Picture { bytes, format: ImageFormat::Jpeg, is_scaled: true });
        }
        let side = Some(longer_side(&image) * 2 / 3).filter(|side| *side >= MIN_SIDE)?;
        image = image.thumbnail(side, side);
    }
}

/// JPEG has no transparency, and merely dropping it would leave a chart's black text on black.
fn on_white(image: DynamicImage) -> DynamicImage {
    let image = image.into_rgba8();
    DynamicImage::ImageRgb8(RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u16::from);
        Rgb([red, green, blue].map(|value| (255 - (255 - value) * alpha / 255) as u8))
    }))
}

fn longer_side(image: &DynamicImage) -> u32 {
    image.width().max(image.height())
}

#[cfg(test)]
mod tests {
    use image::{GenericImageView, Rgba, RgbaImage};

    use super::*;

    fn png(image: RgbaImage) -> Vec<u8> {
        let mut bytes = Vec::new();
        DynamicImage::ImageRgba8(image).write_with_encoder(PngEncoder::new(&mut bytes)).unwrap();
        bytes
    }

    /// Noise, whose left half is transparent.
    fn noise(width: u32, height: u32) -> Vec<u8> {
        let mut state = 1_u32;
        png(RgbaImage::from_fn(width, height, |x, _| {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let [red, green, blue, _] = state.to_be_bytes();
            Rgba([red, green, blue, if x < width / 2 { 0 } else { 255 }])
        }))
    }

    #[test]
    fn a_picture_that_fits_is_not_changed() {
        let file = noise(20, 10);
        let shown = fit(file.clone(), file.len()).unwrap();
        assert!(shown.bytes == file && !shown.is_scaled && shown.format == ImageFormat::Png);
    }

    #[test]
    fn a_heavy_picture_keeps_its_proportions_and_gets_a_white_background() {
        let shown = fit(noise(300, 150), 6000).unwrap();
        assert!(shown.bytes.len() <= 6000 && shown.is_scaled && shown.format == ImageFormat::Jpeg);
        let image = image::load_from_memory(&shown.bytes).unwrap();
        assert!(image.width() < 300 && image.width().abs_diff(2 * image.height()) <= 3);
        assert!(image.get_pixel(2, 2).0.iter().all(|value| *value > 245));
    }

    #[test]
    fn a_wide_picture_is_scaled_and_stays_a_png() {
        let shown = fit(png(RgbaImage::new(2 * SCALED_SIDE, 4)), 1 << 20).unwrap();
        assert_eq!(shown.format, ImageFormat::Png);
        assert_eq!(image::load_from_memory(&shown.bytes).unwrap().dimensions(), (SCALED_SIDE, 2));
    }

    #[test]
    fn a_damaged_or_vast_picture_is_not_shown() {
        let file = noise(20, 10);
        assert!(fit(file[..file.len() / 2].to_vec(), 1 << 20).is_none());
        assert!(fit(file, 10).is_none());
        assert!(fit(b"no picture".to_vec(), 1 << 20).is_none());

        let gif = |side: u16| {
            let rest = b"\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02\x44\x01\0;";
            [&b"GIF89a"[..], &side.to_le_bytes(), &side.to_le_bytes(), rest].concat()
        };
        assert!(fit(gif(1), 1 << 20).is_some());
        assert!(fit(gif(u16::MAX), 1 << 20).is_none());
    }
}
