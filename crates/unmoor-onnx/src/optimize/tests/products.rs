use unmoor_model::ops::Op;
use unmoor_testing::{Case, floats, weights};

use super::{of, optimize};

#[test]
fn a_product_of_flattened_rows_takes_them_as_they_were() {
    let back_to = |shape: &[i64]| {
        of(&[2, 3, 4], |x| {
            x.reshape_to(&[6, 4])
                .matmul(weights(x, &[4, 5], 0))
                .reshape_to(shape)
        })
    };
    assert_eq!(back_to(&[2, 3, 5]), "MatMul(x)");
    assert_eq!(back_to(&[3, 2, 5]), "Reshape(MatMul(Reshape(x)))");
}

#[test]
fn so_does_a_layer_norm_if_its_rows_are_the_same() {
    let in_rows_of = |width: usize| {
        of(&[2, 3, 4], |x| {
            let b = x.builder();
            let inputs = [
                x.reshape_to(&[-1, width as i64]),
                weights(x, &[width], 0),
                b.absent(),
            ];
            b.emit(
                Op::LayerNorm {
                    axis: -1,
                    epsilon: 0.1.into(),
                },
                &inputs,
            )
            .reshape(x.shape())
        })
    };
    assert_eq!(in_rows_of(4), "LayerNorm(x)");
    assert_eq!(in_rows_of(12), "Reshape(LayerNorm(Reshape(x)))");
}

#[test]
fn an_einsum_over_the_last_axes_is_a_matrix_product() {
    let einsum = |equation: &str| {
        of(&[2, 3, 3], |x| {
            x.builder()
                .emit(Op::Einsum(equation.into()), &[x, weights(x, &[3, 3, 2], 0)])
        })
    };
    assert_eq!(einsum("abc,cde->abde"), "Reshape(MatMul(x))");
    assert_eq!(einsum("abc,bcd->ad"), "MatMul(Reshape(x))");
    assert_eq!(einsum("abc,cbd->ad"), "MatMul(Reshape(x))");
}

#[test]
fn any_einsum_of_two_is_a_matrix_product_and_one_of_three_stays() {
    let counts = |equation: &str| {
        let case = Case::new([floats(&[2, 3, 3]), floats(&[2, 3, 3])], |[x, y]| {
            let operands = &[x, y, x][..equation.split(',').count()];
            x.builder().emit(Op::Einsum(equation.into()), operands)
        });
        let case = case.after(optimize);
        (case.count("MatMul"), case.count("Einsum"))
    };
    for equation in ["abc,adc->abd", "abc,dec->ebad", "abc,abd->a", "abc,def->fa"] {
        assert_eq!(counts(equation), (1, 0), "{equation}");
    }
    assert_eq!(counts("abc,abc,abc->ac"), (0, 1));
}

#[test]
fn a_dense_layer_reads_a_flattened_image_where_it_is() {
    let dense = |order: &[usize]| {
        of(&[2, 2, 3, 2], |x| {
            x.transpose(order)
                .reshape_to(&[2, 12])
                .matmul(weights(x, &[12, 2], 0))
        })
    };
    assert_eq!(dense(&[0, 2, 3, 1]), "MatMul(Reshape(x))");
    assert_eq!(dense(&[1, 2, 3, 0]), "MatMul(Reshape(Transpose(x)))");
}
